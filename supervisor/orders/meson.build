supervisor_sources += files('capture.c', 'commands.c', 'drain.c', 'kick.c', 'reload.c',
                            'reload_parts.c', 'reload_report.c', 'status.c')
