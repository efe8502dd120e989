"""Configuration lines for DPDK ports on virtual devices."""

from pathlib import Path


def dpdk_port(device: str, number: int) -> str:
    return f"dpdk-port wan0 {device} 192.0.2.{number}/24 2001:db8::{number}/64\n"


def memif(folder: Path, role: str, number: int) -> str:
    device = f"net_memif0,role={role},socket={folder}/memif.sock,socket-abstract=no"
    return dpdk_port(device, number)
