"""Reports are lists of sections. One renderer makes a self-contained HTML page of them, another Markdown."""
