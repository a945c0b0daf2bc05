"""What can go wrong on the wire. `World.inject` switches one on; it lasts for a number of calls or until cleared."""

from enum import StrEnum


class ApiFault(StrEnum):
    # Any call to vast.ai.
    KEY_REVOKED = "key_revoked"  # 404 auth_error
    VAST_DOWN = "vast_down"  # no connection
    RATE_LIMIT_TEXT = "rate_limit_text"
    RATE_LIMIT_JSON = "rate_limit_json"

    SEARCH_QUOTA = "search_quota"
    SEARCH_500 = "search_500"

    LIST_410 = "list_410"
    LIST_500 = "list_500"
    LIST_HTML = "list_html"
    LIST_SECOND_PAGE = "list_second_page"  # splits even a short list in two, and fails the second page
    LIST_EMPTY = "list_empty"  # a well-formed answer that leaves everything out

    # These rent, and hide it.
    CREATE_502 = "create_502"
    CREATE_NO_ANSWER = "create_no_answer"
    CREATE_SUCCESS_FALSE = "create_success_false"
    # These rent nothing.
    CREATE_502_NOT_RENTED = "create_502_not_rented"
    CREATE_OFFER_GONE = "create_offer_gone"
    # These change what a create does, and combine with the three that hide it.
    CREATE_UNLISTED = "create_unlisted"  # missing from the next two lists
    CREATE_APPEARS_LATE = "create_appears_late"  # unknown to every call for 30 minutes
    CREATE_TWICE = "create_twice"  # one request, two instances under its label
    CREATE_SHARES_GPUS = "create_shares_gpus"  # accepts an offer whose GPUs the account already holds
    CREATE_DEARER = "create_dearer"  # at three times the quoted price
    # These spoil a bid: it is too low whatever the offer said.
    BID_TOO_LOW = "bid_too_low"
    BID_LEFT_STOPPED = "bid_left_stopped"  # `cancel_unavail` is ignored: a stopped instance is made, and named
    BID_LEFT_STOPPED_UNNAMED = "bid_left_stopped_unnamed"  # the same, but the answer has no id

    DESTROY_500 = "destroy_500"
    DESTROY_KEY_REVOKED = "destroy_key_revoked"
    DESTROY_IGNORED = "destroy_ignored"  # answers success and does nothing
    DESTROY_NO_ANSWER = "destroy_no_answer"  # destroys

    TIMERS_FORBIDDEN = "timers_forbidden"  # the key lacks the scope
    TIMERS_SLOW = "timers_slow"  # no answer within the caller's time-out
    TIMER_LIST_500 = "timer_list_500"
    TIMER_MOVE_500 = "timer_move_500"
    TIMER_MOVE_IGNORED = "timer_move_ignored"  # answers success and does nothing
    TIMER_SET_HOURLY = "timer_set_hourly"  # a new timer fires at the next whole hour, whatever was asked

    DEMAND_DOWN = "demand_down"
    DEMAND_SLOW = "demand_slow"  # answers after the caller's time-out
    DEMAND_500 = "demand_500"
    DEMAND_EMPTY = "demand_empty"  # {}
    DEMAND_NEGATIVE = "demand_negative"
    DEMAND_LOGIN_PAGE = "demand_login_page"
