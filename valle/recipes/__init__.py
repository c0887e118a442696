"""The core's recipes, by their value of `model.recipe`."""

PLUGINS = {
    "recipes": {
        "ar+nar": "valle.recipes.ar_nar:ArNarRecipe",
        "flow": "valle.recipes.flow:FlowRecipe",
    },
}
