"""Creation: tensors made from numbers."""
