// The body of `penstockctl speed`, which runs it as `penstock-dataplane --speed`.
#pragma once

// Returns the exit status.
int speed_main(int argc, char **argv);
