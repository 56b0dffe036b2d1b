"""A package as source code for C and for Rust, which needs only the driver.

`launchers` describes each kernel's function once: its parameters, in the types of `host_types`, and for each image the
`steps` that hold a launch to its contract. `c` and `rust` spell that description. What is the same for every package
is in runtime.c and runtime.rs, which have the same functions and give the same messages.
"""
