"""Images with boxes or masks.

    choice      which format a source is in
    images      finds the image that an annotation speaks of, and its split
    voc, yolo, coco, box_table, masks      one format a file; each gives an annotation for each image
    coco_file, class_files                 parse a COCO file, and the files that name classes
    reader, box_reader, mask_reader        on the workers: check an annotation against its image, and encode both

An annotation travels in its image's `Part`, so an edited one is read again. It is no part of the image's content, so
the image is not converted again.
"""
