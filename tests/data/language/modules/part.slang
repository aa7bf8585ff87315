implementing two_words;
public int included() { return 2 * helper(); }
