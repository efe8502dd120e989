project('penstock', 'c',
        version: '0.1.0',
        license: 'BSD-3-Clause',
        meson_version: '>=1.0',
        default_options: ['c_std=c17', 'buildtype=debugoptimized', 'warning_level=2', 'b_pie=true'])

cc = meson.get_compiler('c')
libexec = get_option('prefix') / get_option('libexecdir') / 'penstock'
lzo = dependency('lzo2', required: get_option('lzo'))

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPENSTOCK_VERSION="@0@"'.format(meson.project_version()),
  '-DPENSTOCK_LIBEXEC="@0@"'.format(libexec),
  '-DPENSTOCK_LZO=@0@'.format(lzo.found() ? 1 : 0),
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes',
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  '-fno-strict-aliasing', '-fstack-protector-strong', '-fstack-clash-protection', '-fcf-protection',
  language: 'c')
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack', language: 'c')

root = include_directories('.')
threads = dependency('threads')
libevent = dependency('libevent_core')
libcrypto = dependency('libcrypto', version: '>=3.0')
libssl = dependency('libssl', version: '>=3.0')
libmnl = dependency('libmnl')
libbpf = dependency('libbpf', version: '>=1.0')
jansson = dependency('jansson')
lz4 = dependency('liblz4')
dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
ipsec_mb = cc.find_library('IPSec_MB', has_headers: 'intel-ipsec-mb.h')

# Each folder builds one library and adds to these lists.
programs = []     # {'name', 'sources', 'dependencies', 'install_dir'}
unit_tests = []   # [NAME, dependencies] for tests/unit/NAME.c
fuzz_targets = [] # [NAME, dependencies] for tests/fuzz/NAME.c

subdir('common')
subdir('state')
subdir('kernel')
subdir('config')
subdir('requests')
subdir('xdp')
subdir('dataplane')
subdir('control')
subdir('hooks')
subdir('dns')
subdir('supervisor')
subdir('cli')
subdir('load')
subdir('penstock_bench')
subdir('systemd')
subdir('share')
subdir('tests')

# Declared here so that they land side by side at the top of the build folder.
foreach program : programs
  executable(program['name'], program['sources'], dependencies: program['dependencies'],
             install: program.has_key('install_dir'), install_dir: program.get('install_dir', ''))
endforeach

custom_target('check-tree', output: 'tree.checked', depfile: 'tree.d', build_by_default: true,
              command: [files('scripts/check_tree.py'), meson.project_source_root(), '@OUTPUT@',
                        '@DEPFILE@'])
