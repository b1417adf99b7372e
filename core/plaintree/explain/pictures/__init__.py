"""Pictures of a model. Start at `gallery.Gallery`. Only `options` can be imported without loading matplotlib."""
