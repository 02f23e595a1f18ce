"""Hot loops only.

Each family has a folder, with a version in torch (`reference`), numba (`cpu`) and Triton (`gpu`). Its
`interface` has the Protocol that mypy holds them to, and `backends` picks among them.
"""
