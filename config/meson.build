libunistring = cc.find_library('unistring', has_headers: 'unistr.h')
config_lib = static_library(
  'config',
  'ciphers.c', 'compare.c', 'config.c', 'directive.c', 'expand.c', 'files.c',
  'input.c', 'links.c', 'messages.c', 'parser.c', 'store.c', 'text.c', 'topology.c',
  'validate.c', 'values.c',
  'directives/client.c', 'directives/data.c', 'directives/dpdk.c', 'directives/hooks.c',
  'directives/link.c',
  'directives/process.c', 'directives/routes.c', 'directives/server.c', 'directives/tls.c',
  'directives/tunnel.c', 'directives/unused.c',
  dependencies: [kernel, libunistring])
config = declare_dependency(link_with: config_lib, dependencies: [kernel, libunistring])

directive_reference = executable('directive-reference', 'reference.c', dependencies: config)

unit_tests += [['config_dpdk', config]]
unit_tests += [['config_syntax', config], ['config_settings', config], ['config_runtime', config]]
fuzz_targets += [['config', config], ['pushed_options', config]]
