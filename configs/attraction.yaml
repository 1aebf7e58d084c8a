# DCZero on Attraction, where tastes that like what is shown grow likelier. Planning ahead pays.
steps: 192000
env:
  dynamics: attraction
  horizon: 300
  alpha: 0.99
