def unsqueeze(input, dim):
    """Several dims are positions in the result."""
    dims = [dim] if isinstance(dim, int) else dim
    for place in sorted(d % (input.ndim + len(dims)) for d in dims):
        input = input.unsqueeze(place)
    return input


ORACLES = {"unsqueeze": unsqueeze}
