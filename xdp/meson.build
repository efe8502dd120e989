clang = find_program('clang')
bpftool = find_program('bpftool', '/usr/sbin/bpftool')

# The BPF target has no system headers of its own, and the kernel's need the host's asm/.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
steer_object = custom_target(
  input: 'steer.bpf.c', output: 'steer.bpf.o', depfile: 'steer.bpf.d',
  command: [clang, '-target', 'bpf', '-O2', '-g', '-Wall', '-Werror', '-ffreestanding',
            '-I', meson.project_source_root(), '-idirafter', '/usr/include' / multiarch,
            '-fdebug-compilation-dir=.', '-MD', '-MF', '@DEPFILE@',
            '-c', '@INPUT@', '-o', '@OUTPUT@'])
steer_skeleton = custom_target(input: steer_object, output: 'steer.skel.h', capture: true,
                               command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', 'steer'])

xdp_lib = static_library('xdp', 'steering.c', steer_skeleton, dependencies: [common, libbpf])
xdp = declare_dependency(link_with: xdp_lib, dependencies: [common, libbpf])
