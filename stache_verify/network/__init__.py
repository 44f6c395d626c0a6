"""Reading a policy's network into the kernel's graph of operations, and running that graph in float32."""
