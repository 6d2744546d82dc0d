"""SIF files, and the runtime that makes and runs them."""
