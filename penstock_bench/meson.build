home = get_option('datadir') / 'penstock' / 'penstock_bench'
install_subdir('.', install_dir: home, strip_directory: true, exclude_files: 'meson.build',
               exclude_directories: '__pycache__')
install_symlink('penstock-bench', install_dir: get_option('bindir'),
                pointing_to: '..' / home / '__main__.py')
