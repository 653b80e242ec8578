"""Pictures, lessons and batch runs of notebooks. Matplotlib, widgets and papermill are imported when first used."""
