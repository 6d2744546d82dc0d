from envbuild.building.assembly.assembler import Assembler
from envbuild.building.assembly.copies import Tree
from envbuild.oci.layer_writer import LayerWriter
from envbuild.recipe.steps import LinkLibraries
from envbuild.session.context import Context


def test_the_layer_of_links_is_the_same_when_it_is_made_again(golden):
    context, profile = Context(), golden()
    recipe = context.locked(profile).recipe
    python = ".".join(recipe.python.version.split(".")[:2])

    def write(blob):
        writer = LayerWriter(blob)
        writer.add_bytes(f"/opt/env/lib/python{python}/site-packages/nvidia/cudnn/lib/libcudnn.so.9", b"", 0o644)
        return writer.finish()

    packages = {step.name: context.layers.layer("a wheel", write) for step in recipe.package_steps()}
    assembler = Assembler(recipe, context.sources(profile), context.layers)
    (links,) = assembler.stack_up(recipe.steps_of(LinkLibraries), packages, Tree()).values()
    assert "/opt/env/nvidia/libcudnn.so.9" in dict(links.entries())
    assert links.make_again().digest == links.digest
