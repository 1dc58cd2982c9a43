"""Model-assisted labelling: from directories of frames, through review, to a dataset."""
