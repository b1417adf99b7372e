"""A model as SVG pictures. `gallery.draw` makes them; only `options` can be imported without loading matplotlib."""
