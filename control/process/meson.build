control_process_sources = files('dates.c', 'external_key.c', 'keyring.c', 'reload.c', 'up_down.c')
