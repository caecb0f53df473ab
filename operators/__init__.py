"""The operators: what each accepts, and the components that it lowers to."""
