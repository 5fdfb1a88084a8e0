/* The random numbers of sampling, for the CPU and the GPUs alike. The includer defines FUNCTION.
 *
 * A draw is a race. Each column has a waiting time, -log(1 - share) for its own uniform share, and
 * the one with the greatest weight over its time wins. The shares are a hash of the seed, the
 * position and the column. So a draw depends on no other row, and a small change in the weights
 * seldom changes the winner. */

/* The finalizer of SplitMix64. */
FUNCTION uint64_t mix_word(uint64_t word) {
    word += 0x9e3779b97f4a7c15UL;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9UL;
    word = (word ^ (word >> 27)) * 0x94d049bb133111ebUL;
    return word ^ (word >> 31);
}

FUNCTION uint64_t race_key(uint64_t seed, uint64_t position) {
    return mix_word(mix_word(seed) ^ position);
}

/* Above 0 and up to 1. It is finest near 0, where the winners are. The multipliers are those of
 * Chris Wellons's triple32. */
FUNCTION float random_share(uint64_t key, uint32_t column) {
    uint32_t bits = column + (uint32_t)key;
    bits = (bits ^ (bits >> 17)) * 0xed5ad4bbu;
    bits = (bits ^ (bits >> 11) ^ (uint32_t)(key >> 32)) * 0xac4c1b51u;
    bits = (bits ^ (bits >> 15)) * 0x31848babu;
    return ((float)(bits ^ (bits >> 14)) + 0.5f) * (1.0f / 4294967296.0f);
}

FUNCTION bool are_valid_settings(float temperature, float top_p, float min_p) {
    return temperature >= 0.0f && temperature < INFINITY && top_p >= 0.0f && top_p <= 1.0f &&
           min_p >= 0.0f && min_p <= 1.0f;
}

/* 1 / temperature, kept from 0 and infinity so that no exponent is NaN. */
FUNCTION float sharpness_of(float temperature) {
    return 1.0f / (temperature < 1e-37f ? 1e-37f : temperature > 1e37f ? 1e37f : temperature);
}
