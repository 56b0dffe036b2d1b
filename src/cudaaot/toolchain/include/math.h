// What device code can use of this header is built into NVRTC, or is in cudaaot/prelude.h.
