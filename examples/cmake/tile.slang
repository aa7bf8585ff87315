static const int kTile = 16;
static const int kSubgroup = 32;
