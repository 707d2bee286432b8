name: metal
device: gpu   # cpu is MLX's own CPU build: slow, and there for tests
