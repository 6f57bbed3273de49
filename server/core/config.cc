#include "server/core/config.h"

#include <algorithm>

#include "server/core/describe.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {

absl::Status MergeConfig(const v1::Join& join, journal::v1::JobState& saved) {
  const auto* fields = v1::JobConfig::descriptor();
  const auto* reflection = v1::JobConfig::GetReflection();
  while (saved.stated_by_size() < fields->field_count()) saved.add_stated_by();
  for (int i = 0; i < fields->field_count(); ++i) {
    const auto* field = fields->field(i);
    const uint32_t stated = reflection->GetUInt32(join.config(), field);
    const uint32_t known = reflection->GetUInt32(saved.config(), field);
    if (stated == 0 || stated == known) continue;
    if (known != 0) {
      const std::string_view name = i == 0 ? "size" : field->name();
      return wire::Invalid(Describe(join), " states ", name, " ", stated,
                           " for job ", wire::Quote(join.job()), ", but ",
                           saved.stated_by(i), " stated ", name, " ", known);
    }
    reflection->SetUInt32(saved.mutable_config(), field, stated);
    saved.set_stated_by(i, Describe(join));
  }
  return wire::CheckConfig(saved.config());
}

int MinSize(const Job& job) {
  const v1::JobConfig& config = job.config();
  return static_cast<int>(config.min_size() != 0 ? config.min_size()
                                                 : config.max_size());
}

int SizeFor(const Job& job, int members) {
  const int size = std::min(members, static_cast<int>(job.config().max_size()));
  return size - size % static_cast<int>(std::max(job.config().multiple(), 1U));
}

bool IsRunning(const Job& job) {
  return job.present > 0 && job.present == job.seated &&
         job.groups.at(wire::kWorld).failure.ok();
}

}  // namespace muster::core
