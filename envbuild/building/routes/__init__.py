"""The routes from a recipe to an image. Only this package knows how they differ.

A new route is a class that fits `protocol.Route`, and an entry in `choice.routes_of`.
"""
