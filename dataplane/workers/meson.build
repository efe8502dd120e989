dp_workers_sources = files('helping.c', 'sharing.c', 'waiting.c', 'workers.c')
