"""The adapter that makes an encoder of a user's `torch.nn.Module`."""
