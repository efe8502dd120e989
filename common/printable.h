// Keeps a peer's text from starting a line of its own, or from driving a terminal.
#pragma once

// In place: C0 controls, DEL, and C1 controls in their UTF-8 form become underscores.
static inline void make_printable(char *text)
{
    for (unsigned char *c = (unsigned char *)text; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f)
            c[0] = c[1] = '_';
        else if (*c < ' ' || *c == 0x7f)
            *c = '_';
    }
}
