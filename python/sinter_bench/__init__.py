"""What `python -m torch_sinter bench` runs.

It stands beside torch_sinter so that PyTorch's contenders can import it without registering the device.
"""
