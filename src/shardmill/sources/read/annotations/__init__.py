"""Images with boxes or masks.

    voc, yolo, labelme, coco, cvat, box_table, run_table     one format a file; each gives a row for each image
    table_rows, packed                                       what the formats of many images share
    masks, soft_edges, class_files                           what values, greys and ids mean
    runs                                                     outlines and run lengths, as pixels
    reader, box_reader, mask_reader, region_reader           on the workers: check an annotation, and encode it

An annotation, or where it lies, travels in its image's `Part`, so an edited one is read again. It is no part of the
image's content, so the image is not converted again.
"""
