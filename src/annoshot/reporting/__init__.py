"""Reports: one self-contained page, with its tables and figures also as files for a paper."""
