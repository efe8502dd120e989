tools_lib = static_library('tools', 'genkey.c', 'mktun.c', 'show.c', 'tools.c', dependencies: card)
tools = declare_dependency(link_with: tools_lib, dependencies: card)
