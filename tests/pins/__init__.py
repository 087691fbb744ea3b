"""What release 0.1.0 (commit e053199) did, which every later one must do too. Never change an expected value."""
