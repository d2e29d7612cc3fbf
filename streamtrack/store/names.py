"""The fixed paths in a result store."""

METADATA = "zarr.json"
#: streamtrack's own group. Its attributes are the *manifest*: the job, and all that it wrote.
OWN = "_streamtrack"
LOCK = f"{OWN}/lock"
LEASE = f"{OWN}/lease"
RECORDS = f"{OWN}/records"
ATTACHMENTS = f"{OWN}/attachments"
CHECKSUMS = f"{OWN}/checksums"
SCRATCH = f"{OWN}/scratch"
#: For each slice of a tracked result: its contour pixels, and those of them that continue the previous slice's.
COUNTS = ("counts/contour_count", "counts/carried_count")
