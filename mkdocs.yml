site_name: fvjp
site_description: PyTorch's ops on JAX, each with a hand-written backward rule.
theme: readthedocs
nav:
  - Overview: index.md
  - Training: training.md
  - Converting a PyTorch module: converting.md
  - Porting from PyTorch: porting.md
  - Checking a rule: checking.md
  - Writing a rule: rules.md
  - Complex numbers: complex.md
  - Linear algebra: linalg.md
  - Finding a NaN: debugging.md
  - Op reference: ops.md
  - Accuracy: accuracy.md
  - Speed and memory: speed.md
  - On a GPU: gpu.md
  - Conformance: conformance.md
  - Limits: limits.md
  - Architecture: architecture.md
