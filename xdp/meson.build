clang = find_program('clang')
bpftool = find_program('bpftool', '/usr/sbin/bpftool')

# The BPF target has no system headers of its own, and the kernel's need the host's asm/.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
steer_skeletons = []
foreach name, flags : {'steer': [], 'steer_tags': ['-DREADS_TAGS'], 'offload': []}
  steer_object = custom_target(
    input: name.split('_')[0] + '.bpf.c', output: name + '.bpf.o', depfile: name + '.bpf.d',
    command: [clang, '-target', 'bpf', '-O2', '-g', '-Wall', '-Werror', '-ffreestanding', flags,
              '-I', meson.project_source_root(), '-idirafter', '/usr/include' / multiarch,
              '-fdebug-compilation-dir=.', '-MD', '-MF', '@DEPFILE@',
              '-c', '@INPUT@', '-o', '@OUTPUT@'])
  steer_skeletons += custom_target(input: steer_object, output: name + '.skel.h', capture: true,
                                   command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', name])
endforeach

xdp_lib = static_library('xdp', 'sampling.c', 'steering.c', steer_skeletons,
                         dependencies: [common, libbpf])
xdp = declare_dependency(link_with: xdp_lib, dependencies: [common, libbpf])

unit_tests += [['lease', common]]
