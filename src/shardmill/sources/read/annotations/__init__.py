"""Images with boxes or masks.

    voc, yolo, coco, box_table             one format of boxes a file; each gives a row for each image
    masks, class_files                     what the values of masks mean, and the files that name classes
    reader, box_reader, mask_reader        on the workers: check an annotation against its image, and encode both

An annotation, or where it lies, travels in its image's `Part`, so an edited one is read again. It is no part of the
image's content, so the image is not converted again.
"""
