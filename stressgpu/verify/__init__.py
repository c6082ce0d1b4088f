"""The checks that the operations share. The same code checks a real GPU and a simulated one."""
