// Each fills in what was expected of an `anomaly` incident's input, and says in a sentence how it differs.
#pragma once

#include "learn/incidents/anomaly/departures.h"
#include "learn/incidents/anomaly/envelopes.h"

namespace tidemill {

// `levels` are those that it had kept to. If it `recurs`, the envelopes have grown around it since.
void DescribeNovelty(const Envelopes& envelopes, Envelopes::Range levels, bool recurs, Incident& incident);
void DescribeDeparture(const Departures::Evidence& departure, bool never_negative, const Moment& now,
                       Incident& incident);
void DescribeCreep(const UsualHours::Creep& creep, const Moment& now, Incident& incident);

}  // namespace tidemill
