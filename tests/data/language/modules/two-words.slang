module two_words;
__include part;
extern static const int SETTING = 5;
public int configured() { return SETTING; }
int helper() { return 4; }
