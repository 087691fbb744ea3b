"""What commits e053199 (format 1) and ead6a00 (format 2) did, which every later release must do too.

Never change an expected value.
"""
