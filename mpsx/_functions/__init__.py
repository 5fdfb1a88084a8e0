"""Functions of the Array API standard, composed of views and kernels."""
