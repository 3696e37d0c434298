#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace weightlift::bench {

// The value that `share` of `values` lie below, interpolated. There must be at least one.
inline double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  const double position = share * static_cast<double>(values.size() - 1);
  return std::lerp(values[static_cast<size_t>(position)], values[static_cast<size_t>(std::ceil(position))],
                   position - std::floor(position));
}

inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

inline std::vector<double> ratios(std::vector<double> numerators, const std::vector<double>& denominators) {
  for (size_t round = 0; round < numerators.size(); ++round) numerators[round] /= denominators.at(round);
  return numerators;
}

// Pairing the rounds cancels the noise that they share, which the ratio of two medians would keep.
inline double median_ratio(const std::vector<double>& numerators, const std::vector<double>& denominators) {
  return median(ratios(numerators, denominators));
}

}  // namespace weightlift::bench
