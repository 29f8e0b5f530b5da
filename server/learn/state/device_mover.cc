#include "learn/state/device_mover.h"

#include <absl/container/flat_hash_set.h>

#include "base/status.h"

namespace tidemill {

absl::Status DeviceMover::Pack(DeviceState& device, Donation::Device& packed) {
  packed = {.name = device.latest.device, .due = devices_.due(device)};
  Archive out = Archive::Writing(packed.bytes);
  std::vector<Window*> linked;
  pool_.NoteLinks(&linked);
  records_.Move(out, device);
  pool_.NoteLinks(nullptr);
  absl::flat_hash_set<const Window*> known;
  for (Window* window : linked) {
    if (!known.insert(window).second) continue;
    packed.windows.push_back(window->number);
    records_.Transfer(out, records_.unchanged(), *window);
  }
  return runner_.FinishCopies();
}

absl::Status DeviceMover::Unpack(const Donation::Device& packed, const SequenceInputs& words) {
  DeviceState& device = devices_.Add(packed.name);
  devices_.SetDue(device, packed.due);
  Archive in = Archive::Reading(packed.bytes);
  records_.Move(in, device);
  sequences_.Translate(words, device.context);
  for (const uint32_t number : packed.windows) {
    Window& window = pool_.Restored(number);
    records_.Transfer(in, records_.unchanged(), window);
    sequences_.Translate(words, window.tokens);
    window.untrained = 0;  // that is the donor's to learn
    window.shelves = 0;
  }
  return pool_.EndRestore() && in.ok() ? absl::OkStatus() : Inconsistent();
}

absl::Status DeviceMover::Donate(const DeviceFilter& chosen, Donation& donation) {
  donation = {&records_.compatibility(), &sequences_, &gate_};
  donation.next = [this, chosen, place = size_t{0}](Donation::Device& packed) mutable -> absl::StatusOr<bool> {
    while (place < devices_.size() && !chosen(devices_[place].latest.device)) ++place;
    if (place == devices_.size()) return false;
    TIDEMILL_RETURN_IF_ERROR(Pack(devices_[place++], packed));
    return true;
  };
  return runner_.Drain();
}

absl::StatusOr<size_t> DeviceMover::Adopt(const Donation& donation, const std::function<void(DeviceState&)>& forget) {
  if (donation.gate == &gate_) return absl::InvalidArgumentError("devices cannot come from that learner");
  TIDEMILL_ASSIGN_OR_RETURN(const Renamings names,
                            Renamings::Between(*donation.compatibility, records_.compatibility()));
  if (!names.inputs.same() || !names.categories.same() || !names.targets.same() || !names.known_ahead.same() ||
      names.stored_horizon != names.horizon) {
    return absl::InvalidArgumentError("devices can move only between models of the same columns and horizon");
  }
  TIDEMILL_RETURN_IF_ERROR(runner_.Drain());
  TIDEMILL_RETURN_IF_ERROR(runner_.FinishCopies());
  size_t adopted = 0;
  for (Donation::Device packed;; ++adopted) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, donation.next(packed));
    if (!more) break;
    if (DeviceState* const namesake = devices_.Find(packed.name)) forget(*namesake);
    TIDEMILL_RETURN_IF_ERROR(Unpack(packed, *donation.words));
  }
  if (adopted > 0) gate_.Merge(*donation.gate);
  TIDEMILL_RETURN_IF_ERROR(runner_.FinishCopies());
  return adopted;
}

}  // namespace tidemill
