"""The torch modules, for training, export and the torch back end."""
