supervisor_sources += files('history.c', 'report.c', 'watch.c', 'watch_format.c')
