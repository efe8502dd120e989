programs += {
  'name': 'penstock-dns',
  'sources': files('claims.c', 'main.c', 'manager.c', 'profile.c', 'resolver_file.c', 'run.c',
                   'services.c'),
  'dependencies': [requests],
  'install_dir': libexec,
}
