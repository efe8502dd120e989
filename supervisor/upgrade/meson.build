supervisor_sources += files('gather.c', 'handed.c', 'handed_plan.c', 'handover.c', 'overlap.c',
                            'restore.c', 'tally.c', 'upgrade.c')
