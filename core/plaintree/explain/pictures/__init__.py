"""Pictures of a model. Start at `gallery.Gallery`. All but `options` and `tree_view` load matplotlib."""
