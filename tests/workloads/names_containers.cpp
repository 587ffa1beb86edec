// Thousands of inlined calls, templates and lambdas from the standard library, to be named.
#include <algorithm>
#include <cstdio>
#include <map>
#include <regex>
#include <unordered_map>

namespace {
struct Tally {
    std::unordered_map<std::string, int> counts;
    void add(const std::string &word) {
        counts[word]++;
    }
};
} // namespace

int main(int argc, char **argv) {
    Tally tally;
    std::for_each(argv, argv + argc, [&](const char *word) {
#ifdef WITH_REGEX
        if (std::regex_match(word, std::regex("a+b")))
#endif
            tally.add(word);
    });
    std::vector<std::pair<std::string, int>> rows(tally.counts.begin(), tally.counts.end());
    std::stable_sort(rows.begin(), rows.end(),
                     [](auto &a, auto &b) { return a.second < b.second; });
    for (auto &row : std::map<std::string, int>(rows.begin(), rows.end()))
        std::printf("%s %d\n", row.first.c_str(), row.second);
    return 0;
}
